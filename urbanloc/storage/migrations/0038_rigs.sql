-- What rig_config.json says of a photo: its rig's name, its camera and frame, whether that is the reference camera,
-- and any rotation and translation.
alter table image add rig jsonb;
