"""What surrounds every page: navigation, panels, the home page and the installation itself."""
