"""What users do: fit and forecast."""
