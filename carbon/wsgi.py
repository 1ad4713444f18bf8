import logging
import os

from django.core.wsgi import get_wsgi_application

from carbon.keepalive import keep_alive

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "carbon.settings")
logging.captureWarnings(True)

application = keep_alive(get_wsgi_application())
