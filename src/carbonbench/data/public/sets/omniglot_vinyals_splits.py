"""The usual split of Omniglot's characters."""

from carbonbench.data.public.entry import CatalogueEntry

ENTRY = CatalogueEntry(
    holds="Split lists for Omniglot: 1,028, 172 and 423 characters in 4 rotations",
    licence="MIT",
    credit="Jake Snell, Kevin Swersky and Richard Zemel, after Vinyals et al. (2016)",
    citation="Snell, Swersky and Zemel (2017). Prototypical Networks for Few-shot Learning. "
    "NeurIPS.",
    subset="train, validation and test lists",
    inputs={"image": "image"},
    lists_for="omniglot",
    url="https://raw.githubusercontent.com/jakesnell/prototypical-networks/"
    "c9bb4d258267c11cb6e23f0a19242d24ca98ad8a/",
    size=205_995,
    files={
        "LICENSE": "8a8067902ed4ab00640fbf9cc831d0dbe387f6418304ae0cf1d636b8021f6b2c",
        "data/omniglot/splits/vinyals/test.txt": (
            "845264cc5c156180828ccf17915668b17ee21424d0170df6e7d81676aa5d1204"
        ),
        "data/omniglot/splits/vinyals/train.txt": (
            "984522c194c30fb678ce53304a160a42faf5403ad4f9a67010f32dd3a35738e0"
        ),
        "data/omniglot/splits/vinyals/val.txt": (
            "11f99e54faee3e26f53d3231c1cceac5bf7b8730e9be31cb6dab256551dc0c1a"
        ),
    },
)
