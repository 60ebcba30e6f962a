"""Which names each area of the SDK has, as plain data that `compat.name_table` merges. An area may define:

EXPORTS     a module below `slipstream.sdk` -> its names that `slipstream` exports
NOT_NATIVE  the same, for names that only `airflow.*` offers
RENAMED     a name -> the full name of a module, and the name there
OFFERS      a module below `airflow` -> its names; `Name=Other` offers the SDK's `Other` as `Name`
MIRRORS     a module of Airflow's -> the module of the SDK whose names it offers, all of them
ONLY_IN_AIRFLOW2, ONLY_IN_AIRFLOW3
            modules and names that load in one version only; each includes its submodules and names
"""
