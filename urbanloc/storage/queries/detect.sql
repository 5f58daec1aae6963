-- plan --
select id as image_id,
    jsonb_build_object(
        'pixels', md5(blob || case when camera_model = 'EQUIRECTANGULAR' then camera_params::text else '' end)
    ) as inputs
from image
where region_id = %(region)s and blob is not null and x is not null and %(detector)s <> 'none'
  and not exists (select from inspection where image_id = image.id and source_id is not null)
  and not exists (select from detection where image_id = image.id and source_id is not null);

-- latest_summary --
select summary
from unit
join result on result.id = unit.result_id
where region_id = %(region)s and stage = 'detect' and wanted = built_from
limit 1;
