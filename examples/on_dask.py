"""Size the truss on a Dask cluster. For several machines, give `Client` your scheduler's address."""

import numpy as np
from distributed import Client, LocalCluster

from tower import AREA_RANGE, GROUPS, analyse
from zo_plugins import minimize

if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        print(minimize(analyse, np.ones(GROUPS), bounds=[AREA_RANGE] * GROUPS, executor=client.get_executor()))
