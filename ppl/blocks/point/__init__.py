"""Point estimates, set to maximise the ELBO."""
