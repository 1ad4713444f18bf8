"""A temporary credential for one table or volume."""

from typing import Any
from uuid import UUID

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import Input, Resource
from governance.api.idempotency import SECRET
from governance.models import Dataset, Privilege
from governance.vending.belt import DATA_PRIVILEGES
from governance.vending.credentials import vend
from governance.vending.privileges import authorize


class PrivilegeInput(Input):
    privilege = serializers.ChoiceField(DATA_PRIVILEGES, default=Privilege.TABLE_READ_DATA.value)


class CredentialSerializer(serializers.Serializer[Any]):
    access_key_id = serializers.CharField()
    secret_access_key = serializers.CharField()
    session_token = serializers.CharField()
    expires_at = serializers.DateTimeField()
    prefix = serializers.CharField(help_text="All that it opens: `s3://bucket/folder/`.")
    endpoint = serializers.CharField(allow_blank=True, help_text="Empty for Amazon S3.")
    region = serializers.CharField()


class CredentialRoutes(Resource[Dataset]):
    @extend_schema(request=PrivilegeInput, responses=CredentialSerializer)
    @action(detail=True, methods=["post"])
    def credentials(self, request: Request, id: UUID) -> Response:  # noqa: A002
        """A credential for this object's prefix alone. Giving or refusing it is recorded."""
        privilege = Privilege(PrivilegeInput.read(request.data)["privilege"])
        target = authorize(id, privilege, actor=self.actor, action="vend")
        credential = vend(target, privilege, actor=self.actor)
        return Response(CredentialSerializer(credential).data, headers=SECRET)
