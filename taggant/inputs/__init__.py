"""Images, labels, samples and classifiers, read from the files that people have."""
