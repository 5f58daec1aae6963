-- plan --
with tile as (
    select floor(x / 2 ^ %(level)s)::int as x, floor(y / 2 ^ %(level)s)::int as y, sum(digest) as images
    from nearby_image
    where blob is not null
    group by 1, 2
)
select %(level)s::int as level, x, y, jsonb_build_object('images', images, 'reconstructions', reconstructed.digest)
    || jsonb_strip_nulls(jsonb_build_object('control', control.digest)) as inputs
from tile
left join (
    select floor(x / 2 ^ %(level)s)::int as x, floor(y / 2 ^ %(level)s)::int as y, sum(digest) as digest
    from control_mark
    where region_id = %(region)s
    group by 1, 2
) control using (x, y)
cross join cast(ceil(%(align_halo)s / 2 ^ %(level)s) as int) rings
cross join lateral (
    select sum(result.digest) as digest
    from unit
    join result on result.id = unit.result_id
    where region_id = %(region)s and stage = 'reconstruct' and level = %(level)s
      and unit.x between tile.x - rings and tile.x + rings and unit.y between tile.y - rings and tile.y + rings
) reconstructed;

-- poses_of --
select * from pose where result_id = %(result)s order by image_id;

-- left_out_of --
select image_id, reason from left_out where result_id = %(result)s order by image_id;

-- count_posed --
select
    coalesce(sum((summary ->> 'posed')::int), 0)::int as posed,
    sum((summary ->> 'overruled_focals')::int) as overruled_focals,
    sum((summary ->> 'overruled_tilts')::int) as overruled_tilts,
    sum((summary ->> 'relative_heights')::int) as relative_heights,
    sum((summary ->> 'in_rigs')::int) as in_rigs,
    sum((summary ->> 'given_mounts')::int) as given_mounts,
    sum((summary ->> 'not_in_their_rigs')::int) as not_in_their_rigs
from unit
join result on result.id = unit.published_id
where region_id = %(region)s and stage = 'align';

-- count_anchored --
select
    summary ->> 'anchored_by' as anchored_by, count(*) as tiles,
    percentile_cont(0.5) within group (order by (summary ->> 'moved_m')::float8) as moved_m
from unit
join result on result.id = unit.published_id
where region_id = %(region)s and stage = 'align' and summary ->> 'moved_m' is not null
group by 1
order by 1;

-- count_left_out --
select reason, count(*) as images
from (
    select reason from left_out join unit on unit.published_id = left_out.result_id where region_id = %(region)s
    union all
    select unlocated from image where region_id = %(region)s and unlocated is not null and blob is not null
) reasons
group by reason
order by images desc, reason;

-- published --
select level, x, y, blob
from unit
join result on result.id = unit.published_id
where region_id = %(region)s and stage = 'align' and blob is not null
order by x, y;

-- names --
select id, name, orientation from image where id = any(%(ids)s);
