"""The fitted constants, the measured runs behind them, and how well they predict those runs."""
