"""What a solve into a folder reports: its summary, its overview, and a region's error bars."""
