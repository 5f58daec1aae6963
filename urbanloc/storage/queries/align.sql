-- plan --
with tile as (
    select floor(x / 2 ^ %(level)s)::int as x, floor(y / 2 ^ %(level)s)::int as y, sum(digest) as images
    from image
    where region_id = %(region)s and blob is not null and x is not null
    group by 1, 2
), reconstructed as (
    select unit.x + dx as x, unit.y + dy as y, sum(result.digest) as digest
    from unit
    join result on result.id = unit.result_id
    cross join cast(ceil(%(align_halo)s / 2 ^ %(level)s) as int) rings
    cross join generate_series(-rings, rings) dx
    cross join generate_series(-rings, rings) dy
    where region_id = %(region)s and stage = 'reconstruct' and level = %(level)s
    group by 1, 2
)
select %(level)s::int as level, x, y, jsonb_build_object('images', images, 'reconstructions', digest) as inputs
from tile
left join reconstructed using (x, y);

-- count_drives --
select count(distinct (sequence, date_trunc('hour', captured_at))) as drives
from image
where region_id = %(region)s and blob is not null and inside(x, y, %(west)s, %(south)s, %(east)s, %(north)s);

-- poses_of --
select * from pose where result_id = %(result)s order by image_id;

-- left_out_of --
select image_id, reason from left_out where result_id = %(result)s order by image_id;

-- count_posed --
select
    coalesce(sum((summary ->> 'posed')::int), 0)::int as posed,
    sum((summary ->> 'overruled_focals')::int) as overruled_focals,
    sum((summary ->> 'overruled_tilts')::int) as overruled_tilts,
    sum((summary ->> 'relative_heights')::int) as relative_heights
from unit
join result on result.id = unit.published_id
where region_id = %(region)s and stage = 'align';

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
