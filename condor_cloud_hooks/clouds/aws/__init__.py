"""AWS as a provider. Only this package knows its SDK, its error codes and the form of its names."""
