"""The measuring tools that `fastload bench` and `fastload doctor` share."""
