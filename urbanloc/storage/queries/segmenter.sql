-- plan --
-- The fingerprint stays that of the last fit until there is twice as much to learn from.
with today as (
    select count(*) as buildings from photographed_building where region_id = %(region)s and %(segmenter)s = 'own'
), fitted as (
    select max((built_from ->> 'buildings')::bigint) as buildings
    from unit
    where region_id = %(region)s and stage = 'segmenter' and built_from @> %(constants)s
)
select jsonb_build_object(
    'buildings', case when today.buildings < 2 * fitted.buildings then fitted.buildings else today.buildings end
) as inputs
from today, fitted
where today.buildings >= 5;

-- sites --
-- Squares drawn at random, in proportion to their buildings, with points on those.
select (
    array_agg(array[(west + east) / 2, (south + north) / 2, (base + roof) / 2] order by md5(uid), west)
)[:64] as targets
from photographed_building
where region_id = %(region)s
group by floor(west / %(side)s), floor(south / %(side)s)
order by min(md5(uid || west::text))
limit %(sites)s;

-- published --
select blob
from unit
join result on result.id = unit.published_id
join region on region.id = unit.region_id
where region.name = %(name)s and stage = 'segmenter';
