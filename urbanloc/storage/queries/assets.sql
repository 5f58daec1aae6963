-- prepare --
create temporary table incoming_asset on commit drop as
select uid, ref, class, label, x, y, geom, within_m, displaced_m, attributes from asset with no data;

-- replace --
with absent as (
    select id from asset
    where source_id = %(source)s and not exists (select from incoming_asset new where new.uid = asset.uid)
), removed as (
    delete from asset using absent where asset.id = absent.id and %(is_whole)s returning 1
), written as (
    insert into asset (
        region_id, source_id, register, uid, ref, class, label, x, y, geom, within_m, displaced_m, attributes
    )
    select %(region)s, %(source)s, %(register)s, * from incoming_asset
    on conflict (source_id, uid) do update set (class, label, x, y, geom, within_m, displaced_m, attributes) = (
        excluded.class, excluded.label, excluded.x, excluded.y, excluded.geom, excluded.within_m, excluded.displaced_m,
        excluded.attributes
    )
    where (asset.class, asset.label, asset.x, asset.y, st_z(asset.geom), asset.within_m, asset.displaced_m, asset.attributes)
        <> (excluded.class, excluded.label, excluded.x, excluded.y, st_z(excluded.geom), excluded.within_m,
            excluded.displaced_m, excluded.attributes)
    returning xmax = 0 as is_new
)
select
    count(*) filter (where is_new) as added,
    count(*) filter (where not is_new) as updated,
    (select count(*) from removed) as removed,
    (select count(*) from absent where not %(is_whole)s) as kept,
    (select count(*) from incoming_asset) - count(*) as unchanged
from written;

-- twins --
-- Other sources that hold entries of the same id and class.
select source.id, location, count(*) as entries
from asset mine
join asset other using (region_id, register, ref, class)
join source on source.id = other.source_id
where mine.source_id = %(source)s and other.source_id <> mine.source_id
group by source.id;

-- mapped_area --
select st_asbinary(st_union(st_expand(extent, 0.0005)))
from source
where region_id = %(region)s and kind in ('photos', 'mapillary');
