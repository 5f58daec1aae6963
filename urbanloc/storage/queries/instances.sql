-- plan --
select unit.level, unit.x, unit.y, jsonb_build_object(
    'poses', result.digest,
    'patches', (
        select sum(described.digest)
        from owned_pose pose
        join unit image on image.image_id = pose.image_id and image.stage = 'patches'
        join result described on described.id = image.result_id
        where pose.result_id = result.id
    ),
    'buildings', (
        select sum(digest) from building
        where region_id = %(region)s and bounds && box(
            point(unit.x * 2 ^ unit.level - %(objects_halo)s, unit.y * 2 ^ unit.level - %(objects_halo)s),
            point((unit.x + 1) * 2 ^ unit.level + %(objects_halo)s, (unit.y + 1) * 2 ^ unit.level + %(objects_halo)s)
        )
    )
) as inputs
from (
    select distinct floor(x / 2 ^ %(level)s)::int as x, floor(y / 2 ^ %(level)s)::int as y
    from nearby_image
    where blob is not null
) tile
cross join lateral (
    select * from unit where region_id = %(region)s and stage = 'align' and (level, x, y) = (%(level)s, tile.x, tile.y) offset 0
) unit
join result on result.id = unit.result_id
where blob is not null;

-- references --
select image.id, image.uid, image.blob as photo, pose.sigma_m, features.blob as features, patches.blob as patches
from unit tile
join pose on pose.result_id = tile.result_id
join image on image.id = pose.image_id
join (unit extracted join result features on features.id = extracted.result_id)
    on extracted.image_id = image.id and extracted.stage = 'features'
join (unit described join result patches on patches.id = described.result_id)
    on described.image_id = image.id and described.stage = 'patches'
where tile.region_id = %(region)s and tile.stage = 'align' and (tile.level, tile.x, tile.y) = (%(level)s, %(x)s, %(y)s);
