"""What people do with scores: identify, cluster, audit and diarise."""
