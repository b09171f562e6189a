"""The additive reward model. It imports no scikit-learn, which would cost a second."""
