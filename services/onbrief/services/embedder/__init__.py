"""Maps texts and images into one vector space."""
