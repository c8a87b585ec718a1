"""Views, dtypes, errors and checks of arguments: what every other layer stands on."""
