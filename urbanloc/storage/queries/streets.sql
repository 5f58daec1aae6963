-- prepare --
drop table if exists pg_temp.incoming_street;
create temporary table incoming_street on commit drop as select uid, name, is_path, line, geom from street with no data;

-- replace --
with removed as (
    delete from street
    where source_id = %(source)s and not exists (select from incoming_street new where new.uid = street.uid)
    returning 1
), added as (
    insert into street (region_id, source_id, uid, name, is_path, line, geom)
    select %(region)s, %(source)s, * from incoming_street
    on conflict do nothing
    returning 1
)
select
    (select count(*) from added) as added,
    (select count(*) from removed) as removed,
    (select count(distinct uid) from incoming_street) - (select count(*) from added) as unchanged;

-- is_needed --
select exists (select from street where region_id = %(region)s) or exists (select from street_position);

-- locate --
-- A road wins over a path that is up to 15 m nearer, since what stands on a pavement belongs to the road.
with placed as materialized (
    select object.id, nearest.name, round((along * length)::numeric, 1) as chainage_m,
        case when (st_x(ahead) - st_x(behind)) * (object.y - st_y(behind)) > (st_y(ahead) - st_y(behind)) * (object.x - st_x(behind))
            then 'left' else 'right' end as side
    from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
    cross join lateral (
        select id, x, y, st_point(x, y) as place from reviewed_object
        where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s
        offset 0
    ) object
    left join lateral (
        select name, line, st_length(line) as length, st_linelocatepoint(line, place) as along
        from street
        where st_dwithin(line, place, 50) and region_id + 0 = %(region)s and name is not null
        order by st_distance(line, place) + 15 * is_path::int, uid
        limit 1
    ) nearest on true
    cross join st_lineinterpolatepoint(line, greatest(along - 0.5 / length, 0)) behind
    cross join st_lineinterpolatepoint(line, least(along + 0.5 / length, 1)) ahead
), cleared as (
    delete from street_position where object_id in (select id from placed where name is null)
)
insert into street_position
select id, name, side, chainage_m from placed where name is not null
on conflict (object_id) do update set (street, side, chainage_m) = (excluded.street, excluded.side, excluded.chainage_m)
where street_position is distinct from excluded;
