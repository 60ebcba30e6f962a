"""The services that one server's scheduler, actions and API share."""
