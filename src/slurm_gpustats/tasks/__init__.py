"""One module for each thing that ties the layers together."""
