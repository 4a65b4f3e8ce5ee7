"""Pure functions of arrays. They follow their input's dtype and work under jit, vmap and grad."""
