-- Each kind's query counts the rows that the reading under way has removed or displaced. A row that is replaced by a
-- like one nearby is not lost, so a file can be saved again with other ids or another rounding.

-- rows --
select case %(kind)s::text
    when 'photos' then (select count(*) from image where source_id = %(source)s and x is not null)
    when 'detections' then (select count(*) from detection where source_id = %(source)s)
    when 'signs' then (select count(*) from sign_picture where source_id = %(source)s)
    when 'assets' then (select count(*) from asset where source_id = %(source)s)
    when 'control' then (select count(*) from control_point where source_id = %(source)s)
    when 'streets' then (select count(*) from street where source_id = %(source)s)
    when 'buildings' then (
        select count(*) from building join building_file file on file.id = file_id where source_id = %(source)s
    )
    else (select count(*) from raster_tile join raster_file file on file.id = file_id where source_id = %(source)s)
end;

-- photos --
-- A photo that only a newer reading of its own tags has moved is corrected, and not displaced.
select count(*) filter (where new.x is null) as removed, count(new.x) as displaced
from rows_before(null::image, %(checkpoint)s, %(source)s) old
left join image new using (id)
where old.x is not null and coalesce(point(old.x, old.y) <-> point(new.x, new.y) > %(metres)s, true)
  and not coalesce(
    old.uid = new.uid and old.tags -> 'version' is distinct from new.tags -> 'version'
    and old.lon = (old.tags ->> 'lon')::float8 and not new.tags -> 'overridden' ? 'lon', false
  );

-- detections --
select count(*) as removed, 0 as displaced
from rows_before(null::detection, %(checkpoint)s, %(source)s) old
where not exists (
    select from detection new
    where (new.image_id, new.source_id, new.class) = (old.image_id, old.source_id, old.class)
      and box(point(new.box[1], new.box[2]), point(new.box[3], new.box[4]))
          && box(point(old.box[1], old.box[2]), point(old.box[3], old.box[4]))
);

-- signs --
select count(*) as removed, 0 as displaced
from rows_before(null::sign_picture, %(checkpoint)s, %(source)s) old
where not exists (select from sign_picture new where (new.source_id, new.label) = (old.source_id, old.label));

-- assets --
select count(*) - count(same.id) as removed, count(same.id) as displaced
from rows_before(null::asset, %(checkpoint)s, %(source)s) old
left join asset same using (id)
where not exists (
    select from asset new
    where (new.source_id, new.class) = (old.source_id, old.class)
      and point(new.x, new.y) <@ circle(point(old.x, old.y), %(metres)s)
);

-- streets --
select count(*) as removed, 0 as displaced
from rows_before(null::street, %(checkpoint)s, %(source)s) old
where not exists (
    select from street new
    where new.source_id = old.source_id and st_dwithin(new.line, st_lineinterpolatepoint(old.line, 0.5), %(metres)s)
);

-- control --
select count(*) - count(same.id) as removed, count(same.id) as displaced
from rows_before(null::control_point, %(checkpoint)s, %(source)s) old
left join control_point same using (id)
where not exists (
    select from control_point new
    where new.source_id = old.source_id and point(new.x, new.y) <-> point(old.x, old.y) <= %(metres)s
);

-- buildings --
select count(*) - count(same.id) as removed, count(same.id) as displaced
from rows_before(null::building, %(checkpoint)s, %(source)s) old
left join building same using (id)
where not exists (
    select from building new
    where new.region_id = old.region_id and new.bounds && old.bounds
      and center(new.bounds) <-> center(old.bounds) <= %(metres)s
);

-- rasters --
-- A tile is lost when the source's new tiles cover less than half of it.
select count(*) as removed, 0 as displaced
from rows_before(null::raster_tile, %(checkpoint)s, %(source)s) old
where area(old.bounds) / 2 > (
    select coalesce(sum(area(new.bounds # old.bounds)), 0)
    from raster_tile new
    join raster_file file on file.id = new.file_id
    where file.source_id = %(source)s and new.layer = old.layer and new.bounds && old.bounds
);

-- hold_source --
update source set held = %(held)s, folder_id = coalesce(%(folder)s, folder_id) where id = %(source)s;

-- remember_last_lines --
update source set last_lines = %(last_lines)s where id = %(source)s;
