"""What the user knows from outside the sample, in the user's own terms."""
