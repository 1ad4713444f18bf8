from prometheus_client.parser import text_string_to_metric_families


def samples(text):
    """By the name without `carbon_`, followed by the labels' values in the labels' order."""
    return {
        (
            each.name.removeprefix("carbon_"),
            *(v for _, v in sorted(each.labels.items())),
        ): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
