"""`review`: a local web app in which a reader annotates images and inspects a run."""
