-- plan --
-- Every tile within sight of a detection, since an object may stand where no camera did.
with described as materialized (
    select x, y, digest,
        (select sum(hashtextextended(uid, id)) from current_detection where image_id = image.id) as seen,
        (select sum(hashtextextended(classes::text, image_id)) from current_inspection where image_id = image.id) as searched,
        (select hashfloat8extended(sigma_m, digest) from owned_pose where image_id = image.id and is_current) as pose
    from nearby_image image
), tile as (
    select tile.x, tile.y, sum(digest) as images, sum(pose) as poses, sum(seen) + coalesce(sum(searched), 0) as detections
    from described image
    cross join tiles_near(image.x, image.y, %(level)s, %(objects_halo)s) tile
    group by tile.x, tile.y
    having count(seen) > 0
)
select %(level)s::int as level, x, y, jsonb_build_object(
    'images', images, 'poses', poses, 'detections', detections,
    'points', (
        select sum(result.digest)
        from unit
        join result on result.id = unit.result_id
        where region_id = %(region)s and stage = 'align' and level = %(level)s
          and unit.x between tile.x - 1 and tile.x + 1 and unit.y between tile.y - 1 and tile.y + 1
    ),
    'looks', (
        select result.digest
        from unit
        join result on result.id = unit.result_id
        where region_id = %(region)s and stage = 'verify' and (level, unit.x, unit.y) = (%(level)s, tile.x, tile.y)
    ),
    'ground', (
        select sum(digest)
        from raster_tile
        where region_id = %(region)s and layer in ('ground', 'dsm') and bounds && box(
            point(tile.x * 2 ^ %(level)s - %(objects_halo)s, tile.y * 2 ^ %(level)s - %(objects_halo)s),
            point((tile.x + 1) * 2 ^ %(level)s + %(objects_halo)s, (tile.y + 1) * 2 ^ %(level)s + %(objects_halo)s)
        )
    )
) as inputs
from tile;

-- poses --
select pose.image_id, pose.x, pose.y, pose.z, rotation, pose.camera_model, pose.camera_params, horizontal_sigma_m
from image
join owned_pose pose on pose.image_id = image.id and pose.is_current
where region_id = %(region)s and inside(image.x, image.y, %(west)s, %(south)s, %(east)s, %(north)s);

-- detections --
select detection.id, image_id, class as name, label, score, box, case when %(outlines)s then outline end as outline,
    result_id is not null as by_model
from image
join current_detection detection on detection.image_id = image.id
where region_id = %(region)s and inside(image.x, image.y, %(west)s, %(south)s, %(east)s, %(north)s)
order by detection.uid collate "C";

-- inspections --
select image.id, (
    select array_agg(distinct class) from current_inspection, unnest(classes) class where image_id = image.id
) as classes
from image
where region_id = %(region)s and inside(image.x, image.y, %(west)s, %(south)s, %(east)s, %(north)s)
  and exists (select from current_inspection where image_id = image.id);

-- candidates_of --
select class as name, label, x, y, st_z(geom) as z, sigma_m, confidence, width_m, depth_m, height_m, above_ground_m,
    facing, detections, changes, (select summary ->> 'times' from result where id = %(result)s) as times
from candidate
where result_id = %(result)s;
