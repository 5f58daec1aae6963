-- analyze --
-- Plans join tables that were just filled, sooner than autovacuum looks at them.
select relname
from pg_stat_user_tables
join pg_class using (relname)
where schemaname = 'urbanloc' and pg_class.oid = relid and n_mod_since_analyze > 200 + 0.2 * greatest(reltuples, 0);

-- analyze_units --
-- A stage's first tiles may be few among the other units. Taken for none, each lookup of a neighbour would scan them all.
analyze (skip_locked) unit (region_id, stage, level, x, y);

-- consume_changes --
-- Each stage gets its own copy, since a build may leave some stages out. Both parts see the same rows.
with consumed as (delete from input_change where region_id = %(region)s)
insert into plan_change
select distinct region_id, stage, west, south, east, north
from stage_plan
join changed_area using (region_id)
where region_id = %(region)s and cause = any(reads)
  and cause = any(array(select unnest(reads) from stage_plan where region_id = %(region)s))
on conflict do nothing;

-- last_plan --
select units, reads from stage_plan where region_id = %(region)s and stage = %(stage)s and made_with = %(made_with)s;

-- changes --
select west, south, east, north from plan_change where region_id = %(region)s and stage = %(stage)s
union all
select west, south, east, north from changed_area where region_id = %(region)s and cause = any(%(reads)s)
limit %(most)s;

-- prepare --
drop table if exists pg_temp.planned;

-- plan --
-- The units whose fingerprint is not the one on record. Those that are no longer needed have no inputs.
create temporary table planned as
with {scope}, today as (
    select *, coalesce(image_id::text, level::text || '/' || x::text || '/' || y::text, '') collate "C" as key
    from (
        select {image_id}::bigint as image_id, {level}::int as level, {x}::int as x, {y}::int as y,
            inputs || %(constants)s as inputs
        from ({plan}) as plan
    ) as unit
    where {in_scope}
)
select
    unit.id as unit_id, key, today.image_id, today.level, today.x, today.y, inputs,
    case
        when inputs is null then 'no longer needed'
        else stale_reason(inputs, built_from, error, is_set_aside and wanted = inputs)
    end as reason
from today
full join unit_in_scope unit using (key)
where wanted is distinct from inputs or error is not null and built_from = inputs;

-- whole_region --
unit_in_scope as (select * from unit where region_id = %(region)s and stage = %(stage)s)

-- all_images --
nearby_image as not materialized (select * from image where region_id = %(region)s and x is not null)

-- images_in_squares --
-- `region_id + 0` and `offset 0` hold each lookup to its index, here and in the stages' plans.
nearby_image as not materialized (
    select image.*
    from unnest(%(square_xs)s::int[], %(square_ys)s::int[]) square (x, y)
    cross join lateral (
        select * from image where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0
    ) image
)

-- units_of_images --
unit_in_scope as (
    select unit.*
    from nearby_image image
    cross join lateral (select * from unit where image_id = image.id and stage = %(stage)s offset 0) unit
    where exists (select from unit where region_id = %(region)s and stage = %(stage)s)
)

-- units_of_tiles --
tile_in_scope as (select * from unnest(%(tile_xs)s::int[], %(tile_ys)s::int[]) tile (x, y)),
unit_in_scope as (
    select unit.*
    from tile_in_scope tile
    cross join lateral (
        select * from unit
        where region_id = %(region)s and stage = %(stage)s and (level, x, y) = (%(level)s, tile.x, tile.y)
        offset 0
    ) unit
)

-- is_tile_in_scope --
((x, y) in (select x, y from tile_in_scope)) is true

-- tables_read --
-- A query locks every table that it names, even through a view, until its transaction ends.
select array_agg(distinct relname::text)
from pg_locks
join pg_class on pg_class.oid = relation
where pid = pg_backend_pid() and relkind = 'r' and relnamespace = 'urbanloc'::regnamespace;

-- analyze_plan --
analyze planned (unit_id);

-- planned_reasons --
select reason, count(*) as units, count(unit_id) as known from planned where reason is not null group by reason;

-- recorded_reasons --
-- The planner takes nearly all units to be stale. `order by id` holds it to the index of the few that are.
select reason, count(*) as units, count(*) as known
from (
    select id, stale_reason(wanted, built_from, error, is_set_aside) as reason
    from (
        select * from unit where region_id = %(region)s and stage = %(stage)s and wanted is distinct from built_from
        order by id
        offset 0
    ) unit
    union all
    select id, 'no longer needed' from unit where region_id = %(region)s and stage = %(stage)s and wanted is null
) unit
where {unchanged}
group by reason;

-- is_unchanged --
not exists (select from planned where unit_id = unit.id)

-- count_units --
select count(*) from unit where region_id = %(region)s and stage = %(stage)s;

-- adopt --
with changed as (
    update unit
    set wanted = inputs, attempts = 0, error = null, node = null, is_set_aside = false,
        built_from = case when inputs is not null then built_from end,
        result_id = case when inputs is not null then result_id end
    from planned
    where unit.id = unit_id
), settled as (
    insert into stage_plan values (%(region)s, %(stage)s, %(made_with)s, %(units)s, %(reads)s)
    on conflict (region_id, stage) do update set (made_with, units, reads) = (excluded.made_with, excluded.units, excluded.reads)
), followed as (
    delete from plan_change where region_id = %(region)s and stage = %(stage)s
)
insert into unit (region_id, stage, key, image_id, level, x, y, wanted)
select %(region)s, %(stage)s, key, image_id, level, x, y, inputs
from planned
where unit_id is null
order by image_id, x, y;
