"""Treatment regimes: rules for several stages, learned and valued from one row a person."""
