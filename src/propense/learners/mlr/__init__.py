"""MLR, also called LS-PLM (Gai et al. 2017), with logistic regression as its simplest case."""
