"""Where jts meets files, plots and the terminal."""
