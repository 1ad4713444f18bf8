"""`route_for` routes a read: it loads the port, flags and sync state, and asks `routing`."""

from django.db.models import Q

from governance.door import routing
from governance.door.routing import Authority, DatasetFacts, Flags, PortFacts, Route
from governance.models import Dataset, Port, ReadFlag, Substrate, WriteFlag
from governance.refusals import Invalid
from storage.messages import _


def dataset_facts(dataset: Dataset) -> DatasetFacts:
    """Takes the facts from a dataset that was loaded `with_oracle`."""
    return DatasetFacts(
        dataset.id,
        dataset.storage_backend,
        dataset.sealed,
        dataset.caught_up,
        dataset.claims_identity,
    )


def port_facts(port: Port) -> PortFacts:
    return PortFacts(port.name, port.strict, port.column_share)


def flags(model: type[ReadFlag | WriteFlag], dataset: Dataset | None = None) -> Flags:
    """Returns the flags that apply to one dataset, or all of them."""
    rows = model.objects.filter(Q(dataset=dataset) | Q(dataset=None) if dataset else Q())
    return {(one, port): mode for one, port, mode in rows.values_list("dataset", "port", "mode")}


def find_port(name: str) -> Port:
    if port := Port.objects.filter(name=name).first():
        return port
    why = _("There is no port {name!r}. GET /api/v1/ports lists them.")
    raise Invalid(why.format(name=name), field="port")


def route_for(dataset: Dataset, port_name: str | None) -> Route:
    """Routes a read, loading no more than the answer depends on."""
    port = port_facts(find_port(port_name)) if port_name else None
    by_column = port is None or routing.authority_of(port, dataset.id) == Authority.COLUMN
    if by_column and dataset.storage_backend == Substrate.ICEBERG:
        return routing.BY_COLUMN
    current = Dataset.objects.filter(id=dataset.id)
    if port is None:
        dataset = current.with_seal().get()
        return routing.route_without_port(dataset.storage_backend, sealed=dataset.sealed)
    return routing.route(dataset_facts(current.with_oracle().get()), port, flags(ReadFlag, dataset))
