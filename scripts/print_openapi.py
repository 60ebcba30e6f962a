"""Print the API's OpenAPI document, with no server."""

import json

from slipstream.api.app import ROUTES
from slipstream.api.framework.openapi import document

print(json.dumps(document(ROUTES)))
