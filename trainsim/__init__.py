"""What does the job do, and how long does it take? Internal to railnet."""
