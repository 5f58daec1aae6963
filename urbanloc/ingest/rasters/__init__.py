"""What the readers of orthophotos, surface models and LiDAR share."""
