"""`TimeSeries` and calendars."""
