"""The morning's run: its folder, its guards, and what a day holds for activity and for clicks."""
