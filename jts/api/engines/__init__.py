"""What a fit keeps of each kind of inference, behind one interface."""
