-- plan --
-- Every tile within sight of a model's detection that scores below fusion's `sure_score`.
-- Its inputs are those of `objects` that decide which rays meet.
with searched as (
    select distinct tile.x, tile.y
    from nearby_image image
    cross join tiles_near(image.x, image.y, %(level)s, %(objects_halo)s) tile
    where blob is not null and %(verifier)s <> 'none' and exists (
        select from unit
        join detection using (result_id)
        where unit.image_id = image.id and stage in ('detect', 'redetect') and score < 0.5
        offset 0
    )
)
select %(level)s::int as level, searched.x, searched.y, jsonb_build_object(
    'images', images, 'poses', poses, 'detections', detections,
    'points', (
        select sum(result.digest)
        from unit
        join result on result.id = unit.result_id
        where region_id = %(region)s and stage = 'align' and level = %(level)s
          and unit.x between searched.x - 1 and searched.x + 1 and unit.y between searched.y - 1 and searched.y + 1
    )
) as inputs
from searched
cross join lateral (
    select sum(image.digest) as images, sum(hashfloat8extended(pose.sigma_m, pose.digest)) as poses,
        sum((select sum(hashtextextended(uid, id)) from current_detection where image_id = image.id)) as detections
    from image
    left join lateral (select * from owned_pose where image_id = image.id and is_current offset 0) pose on true
    where image.region_id + 0 = %(region)s and inside(
        image.x, image.y,
        searched.x * 2 ^ %(level)s - %(objects_halo)s, searched.y * 2 ^ %(level)s - %(objects_halo)s,
        (searched.x + 1) * 2 ^ %(level)s + %(objects_halo)s, (searched.y + 1) * 2 ^ %(level)s + %(objects_halo)s
    )
) halo;
