"""One method a file: a network with its named loss terms, or a closed-form fit."""
