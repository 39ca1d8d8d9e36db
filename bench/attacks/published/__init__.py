"""The attacks of the two papers. Each keeps what its paper did for each distortion."""
