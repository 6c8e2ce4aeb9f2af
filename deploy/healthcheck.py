"""The image's health check. It finds the server by the environment variables that configured it."""

import http.client
import os
import ssl
import sys

port = int(os.environ.get("LLAMA_ARG_PORT") or 9931)
prefix = f"/{os.environ.get('LLAMA_ARG_API_PREFIX', '').strip('/')}".rstrip("/")
connection = http.client.HTTPConnection("127.0.0.1", port)
if os.environ.get("LLAMA_ARG_SSL_CERT_FILE"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the certificate is for the public name
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
try:
    connection.request("GET", f"{prefix}/health")
    status = connection.getresponse().status
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"port {port}: {error}")
sys.exit(0 if status == 200 else f"/health answered {status}")
