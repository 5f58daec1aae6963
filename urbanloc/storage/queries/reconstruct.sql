-- plan --
select %(level)s::int as level, x, y, inputs || jsonb_strip_nulls(jsonb_build_object(
    'ground', (select sum(digest) from raster_tile where region_id = %(region)s and layer = 'ground' and bounds && halo),
    'dsm', (select sum(digest) from raster_tile where region_id = %(region)s and layer = 'dsm' and bounds && in_view),
    'buildings', (select sum(digest) from building where region_id = %(region)s and bounds && in_view),
    -- One that is coarser than 0.25 m shows no markings, and is often a satellite image that is metres off.
    'ortho', (
        select sum(digest) from raster_tile
        where region_id = %(region)s and layer = 'ortho' and bounds && in_view
          and not exists (select from building where region_id = %(region)s and bounds && in_view)
        having min(resolution) <= 0.25
    ),
    'control', control.digest,
    'lever arms', lever_arms,
    'rigs', rigs
)) as inputs
from (
    select
        tile.x, tile.y, jsonb_build_object('images', sum(image.digest), 'matches', sum(matched.digest)) as inputs,
        sum(hash_record_extended(row(image.id, lever_arm), 0)) filter (where lever_arm is not null) as lever_arms,
        sum(hash_record_extended(row(image.id, rig::text), 0)) filter (where rig is not null) as rigs
    from nearby_image image
    left join lateral (
        select digest
        from matched_image
        join unit using (result_id)
        where matched_image.image_id = image.id and in_tile(image.x, image.y, level, unit.x, unit.y)
        offset 0
    ) matched on true
    cross join tiles_near(image.x, image.y, %(level)s, %(reconstruct_halo)s) tile
    where image.blob is not null
    group by tile.x, tile.y
    having bool_or(in_tile(image.x, image.y, %(level)s, tile.x, tile.y))
) tile
left join (
    select tile.x, tile.y, sum(digest) as digest
    from control_mark mark
    cross join tiles_near(mark.x, mark.y, %(level)s, %(reconstruct_halo)s) tile
    where region_id = %(region)s and not is_check and mark.x is not null
    group by tile.x, tile.y
) control using (x, y)
cross join lateral (select point(x * 2 ^ %(level)s, y * 2 ^ %(level)s) as low) corner
cross join lateral (
    select
        box(low - point(%(reconstruct_halo)s, %(reconstruct_halo)s),
            low + point(2 ^ %(level)s + %(reconstruct_halo)s, 2 ^ %(level)s + %(reconstruct_halo)s)) as halo,
        box(low - point(%(walls_halo)s, %(walls_halo)s),
            low + point(2 ^ %(level)s + %(walls_halo)s, 2 ^ %(level)s + %(walls_halo)s)) as in_view
) boxes;

-- footprints --
select st_asbinary(st_force2d(geom)) as outline
from current_building
where region_id = %(region)s and bounds && box(point(%(west)s, %(south)s), point(%(east)s, %(north)s))
order by west, south, uid;
