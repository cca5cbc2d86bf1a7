"""A transformer's layers: their einsum programs, sized for a layout and dealt to pipeline stages."""
