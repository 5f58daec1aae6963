-- plan --
with described as materialized (
    select x, y, digest,
        (select sum(hash_array_extended(classes, 0)) from current_inspection where image_id = image.id) as searched,
        (select digest from owned_pose where image_id = image.id and is_current) as pose
    from nearby_image image
)
select %(level)s::int as level, tile.x, tile.y, jsonb_build_object(
    'images', sum(digest), 'poses', sum(pose), 'classes', sum(searched * (digest %% 997))
) as inputs
from described image
cross join tiles_near(image.x, image.y, %(level)s, %(objects_halo)s) tile
group by tile.x, tile.y
having count(searched) > 0;

-- views --
-- The posed images, with what they were searched for.
select distinct
    image.id, classes, captured_at, lon, lat, width, height,
    coalesce(pose.x, image.x) as x, coalesce(pose.y, image.y) as y,
    coalesce(pose.heading, image.heading) as heading, coalesce(pose.pitch, image.pitch) as pitch,
    coalesce(pose.roll, image.roll) as roll, coalesce(pose.camera_model, image.camera_model) as camera_model,
    coalesce(pose.camera_params, image.camera_params) as camera_params
from image
join current_inspection inspection on inspection.image_id = image.id
left join owned_pose pose on pose.image_id = image.id and pose.is_current
where region_id = %(region)s and inside(image.x, image.y, %(west)s, %(south)s, %(east)s, %(north)s)
  and (pose.image_id is not null or pose_source = 'mapillary');
