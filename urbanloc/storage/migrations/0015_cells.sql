-- A point's place on the Web Mercator square, in 2^32 steps from its north-west corner.
-- Its tile at a zoom is the top `zoom` bits, so every point lies in exactly one.
create function web_x(place geometry) returns bigint language sql immutable parallel safe as $$
    select least(floor((st_x(place) + 180) / 360 * 2 ^ 32), 2 ^ 32 - 1)::bigint
$$;

create function web_y(place geometry) returns bigint language sql immutable parallel safe as $$
    select floor((1 - asinh(tan(radians(st_y(place)))) / pi()) * 2 ^ 31)::bigint
$$;

-- A tile in degrees, a hair wider than it is, for searching an index.
create function web_box(zoom integer, x integer, y integer) returns geometry language sql immutable parallel safe as $$
    select st_makeenvelope(
        360 * (x / 2 ^ zoom) - 180 - 1e-9, degrees(atan(sinh(pi() * (1 - 2 * ((y + 1) / 2 ^ zoom))))) - 1e-9,
        360 * ((x + 1) / 2 ^ zoom) - 180 + 1e-9, degrees(atan(sinh(pi() * (1 - 2 * (y / 2 ^ zoom))))) + 1e-9, 4326
    )
$$;

-- How many objects of a class are on the map in a Web Mercator tile, at every other zoom up to 18.
-- A cell may have several rows, which add up: a writer leaves the rows that another holds, and so never waits.
create table cell (
    region_id integer not null references region on delete cascade,
    zoom smallint not null,
    x integer not null,
    y integer not null,
    objects integer not null,
    sum_x bigint not null, -- Of their web_x.
    sum_y bigint not null,
    class text not null
);
create index on cell (zoom, x, y);

create type cell_key as (region_id integer, x integer, y integer);

-- Counts some cells of zoom 18 again, and adds the difference to each zoom. Counting from the view keeps this right
-- in whatever order the triggers of objects and of reviews fire. `offset 0` holds each lookup to its index.
create function recount_cells(touched cell_key[]) returns void language sql set search_path = urbanloc, public as $$
    with difference as (
        select key.*, class, sum(objects) as objects, sum(sum_x) as sum_x, sum(sum_y) as sum_y
        from unnest(touched) key
        cross join lateral (
            select region_id, class, 1 as objects, web_x(geom) as sum_x, web_y(geom) as sum_y
            from reviewed_object
            where geom && web_box(18, key.x, key.y) and web_x(geom) >> 14 = key.x and web_y(geom) >> 14 = key.y
            union all
            select region_id, class, -objects, -sum_x, -sum_y from cell where zoom = 18 and x = key.x and y = key.y
            offset 0
        ) found
        where found.region_id = key.region_id
        group by key.region_id, key.x, key.y, class
        having (sum(objects), sum(sum_x), sum(sum_y)) <> (0, 0, 0)
    ), added as (
        select
            region_id, zoom, x >> 18 - zoom as x, y >> 18 - zoom as y,
            sum(objects) as objects, sum(sum_x) as sum_x, sum(sum_y) as sum_y, class
        from difference, generate_series(0, 18, 2) zoom
        group by 1, 2, 3, 4, class
    ), replaced as (
        delete from cell
        where ctid = any(array(
            select free.ctid
            from added
            cross join lateral (
                select ctid from cell
                where (zoom, x, y, region_id, class) = (added.zoom, added.x, added.y, added.region_id, added.class)
                for update skip locked
            ) free
        ))
        returning *
    )
    insert into cell
    select region_id, zoom, x, y, sum(objects), sum(sum_x), sum(sum_y), class
    from (table added union all table replaced) parts
    group by zoom, x, y, region_id, class
    having (sum(objects), sum(sum_x), sum(sum_y)) <> (0, 0, 0)
    order by zoom, x, y;
$$;

-- An object counts where the photos put it, or where a person did. Nothing is counted while its region is removed.
create function count_objects() returns trigger language plpgsql
set search_path = urbanloc, public set plan_cache_mode = force_custom_plan as $$
declare
    touched cell_key[];
begin
    if tg_table_name = 'object' then
        select array_agg(distinct (region_id, web_x(place) >> 14, web_y(place) >> 14)::cell_key) into touched
        from changed
        left join verdict on verdict.object_id = changed.id
        cross join lateral (values (changed.geom), (verdict.geom)) places (place)
        where place is not null and region_id in (select id from region);
    else
        select array_agg(distinct (region_id, web_x(place) >> 14, web_y(place) >> 14)::cell_key) into touched
        from changed
        join object on object.id = changed.object_id
        cross join lateral (values (changed.geom), (object.geom)) places (place)
        where place is not null and region_id in (select id from region);
    end if;
    if touched is not null then
        perform recount_cells(touched);
    end if;
    return null;
end $$;

create trigger count_inserted after insert on object referencing new table changed execute function count_objects();
create trigger count_before after update on object referencing old table changed execute function count_objects();
create trigger count_after after update on object referencing new table changed execute function count_objects();
create trigger count_inserted after insert on verdict referencing new table changed execute function count_objects();
create trigger count_deleted after delete on verdict referencing old table changed execute function count_objects();

select recount_cells(array_agg(distinct (region_id, web_x(geom) >> 14, web_y(geom) >> 14)::cell_key))
from reviewed_object;
