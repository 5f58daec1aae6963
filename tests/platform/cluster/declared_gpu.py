from urbanloc.platform.cluster import gpu


class DeclaredGpuProcess(gpu.GpuProcess):
    """It takes the node's word that there is a GPU."""

    def has_cuda(self):
        return True
