"""Making models: labelled images, the network, prototypes, the head, export and evaluation."""
