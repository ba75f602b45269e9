"""The methods of Lisin (2006) and of Dorkó and Schmid, as scikit-learn estimators. The daemon never imports them."""
