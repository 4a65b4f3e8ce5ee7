"""Ways to draw from the posterior of standard normal scores, given their likelihood."""
