"""Options: each is declared once, and serves the flag, the study file and Python. No numeric imports here."""
